
sum*
yFP322kæj@h_t¿ó?€ø