
scalar*
xFP322
y:–ŠK¿