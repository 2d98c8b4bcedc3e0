"""The command line: arguments in, printed text out."""
