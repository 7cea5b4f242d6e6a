
scale2
y