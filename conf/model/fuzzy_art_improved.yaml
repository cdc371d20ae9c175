# Fuzzy ART with the learning rule of Nông and Nguyễn, which moves weights up as well as down.
defaults:
  - fuzzy_art
  - _self_

name: fuzzy_art_improved
rule: improved
delta: 1.5e-6  # its learning rate; 0 learns nothing
