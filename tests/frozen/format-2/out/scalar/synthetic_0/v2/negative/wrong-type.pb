
scalar*
xINT322
y:–ŠK¿