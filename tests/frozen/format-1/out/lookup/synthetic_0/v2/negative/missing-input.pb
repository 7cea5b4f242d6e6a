
table2	
vectors