list(APPEND for_floats src/engines/random/distributions_tmpl.c)
list(APPEND once_per_tier src/engines/random/twister_tmpl.c)
