"""One algorithm to a file: a design or its moments in, a certified solution out."""
