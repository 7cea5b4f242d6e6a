
scale*
yFP322Î6©¾òÝÙ?øb?Mªq>e>Xz\¾