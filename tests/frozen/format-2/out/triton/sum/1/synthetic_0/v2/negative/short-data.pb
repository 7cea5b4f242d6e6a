
sum"
sequence_end"
sequence_idлќля"
sequence_start*
xFP322
y:q/нЉЋ=