"""`watch` and `play`: visualization of learning, update by update."""
