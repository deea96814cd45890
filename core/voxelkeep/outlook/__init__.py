"""Whether a subject is worth more sessions: the verdict, its evidence, and a forecast."""
