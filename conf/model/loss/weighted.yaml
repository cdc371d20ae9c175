name: weighted
a: 1.4           # a mistake of n steps weighs a·n²
under_call: 1.0  # and this many times more where the call is too mild
