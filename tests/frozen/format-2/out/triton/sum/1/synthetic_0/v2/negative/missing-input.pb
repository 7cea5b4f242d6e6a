
sum"
sequence_end"
sequence_idлќля"
sequence_start2
y