
sum"
sequence_end"
sequence_idë­Ý\"
sequence_start*
xFP322
no_such_output:/cõ>º¿âh¿