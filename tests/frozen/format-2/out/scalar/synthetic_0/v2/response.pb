
scalar*
yFP322–ŠK?