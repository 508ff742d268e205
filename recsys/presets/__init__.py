"""Which members each preset trains, and how many hold-outs their blend learns from.

A preset may depend on the shape of the data, and on nothing else about it.
"""
