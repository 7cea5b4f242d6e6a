
sum"
sequence_end"
sequence_idë­Ý\"
sequence_start*
xINT322
y:/cõ>º¿âh¿