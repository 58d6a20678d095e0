list(APPEND for_floats src/engines/attention/kernels_tmpl.c)
