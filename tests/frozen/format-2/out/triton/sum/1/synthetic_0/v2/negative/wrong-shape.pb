
sum"
sequence_end"
sequence_idëÎëß"
sequence_start*
xFP322
y:q/í¼Ë=âx?