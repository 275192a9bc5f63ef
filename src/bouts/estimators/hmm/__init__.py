"""Hidden Markov models. `chain` decodes states, independently of the emission family."""
