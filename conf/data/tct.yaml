# Liquid-based cervical cytology in four Bethesda classes.
defaults:
  - folder
  - _self_

name: tct
classes: [Normal, ASCUS, LSIL, HSIL]
aliases:
  ASCUS: [Atypical squamous cells of undetermined significance]
  LSIL: [LGSIL, Low-grade squamous intraepithelial lesion, Low squamous intraepithelial lesion]
  HSIL: [HGSIL, High-grade squamous intraepithelial lesion, High squamous intraepithelial lesion]
severity: [Normal, ASCUS, LSIL, HSIL]
normal: [Normal]
scale_range: 1.1  # the size of a nucleus is evidence
stain: pap
