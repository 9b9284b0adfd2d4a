"""`aliquot replay`: places the pods of a trace."""
