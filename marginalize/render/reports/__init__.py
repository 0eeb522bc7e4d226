"""A derivation's steps, names and sentences, as fragments and whole documents."""
