
sum"
sequence_end"
sequence_id¥ëﬁé"
sequence_start*
xFP322
y:q/ÌºÀ=Å‚x?