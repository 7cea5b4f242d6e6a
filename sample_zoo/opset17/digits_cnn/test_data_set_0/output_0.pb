
BprobabilitiesJ(ÀÖ5{¢ñ8Xj9DÇ8€ß¢38s†5²W5ì?Ï’ª6tË6