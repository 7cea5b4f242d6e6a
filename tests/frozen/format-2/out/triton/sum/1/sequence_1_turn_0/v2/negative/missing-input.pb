
sum"
sequence_end"
sequence_idë­Ý\"
sequence_start2
y