
scalar*
xFP322
no_such_output:–ŠK¿