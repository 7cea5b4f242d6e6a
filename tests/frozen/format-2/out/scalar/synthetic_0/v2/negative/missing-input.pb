
scalar2
y