
sum"
sequence_end"
sequence_idëÎëß"
sequence_start*
xFP322
no_such_output:q/í¼Ë=âx?