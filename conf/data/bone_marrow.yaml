# The 21 classes of Matek et al. (2021), or any of them.
defaults:
  - folder
  - _self_

name: bone_marrow
classes: [BLA, PMO, MYB, MMZ, NGB, NGS, EOS, ABE, BAS, MON, LYI, LYT, PLM, HAC, PEB, EBO, FGC, KSC, ART, NIF, OTH]
aliases:
  ABE: [abnormal eosinophil]
  ART: [artefact, artifact]
  BAS: [basophil]
  BLA: [blast]
  EBO: [erythroblast]
  EOS: [eosinophil]
  FGC: [faggot cell]
  HAC: [hairy cell]
  KSC: [smudge cell]
  LYI: [immature lymphocyte]
  LYT: [lymphocyte]
  MMZ: [metamyelocyte]
  MON: [monocyte]
  MYB: [myelocyte]
  NGB: [band neutrophil]
  NGS: [segmented neutrophil]
  NIF: [not identifiable]
  OTH: [other]
  PEB: [proerythroblast]
  PLM: [plasma cell]
  PMO: [promyelocyte]
# n is the number of steps within a lineage, at most 3, and 3 between types that share none.
lineages:
  - [BLA, PMO, MYB, MMZ, NGB, NGS]
  - [LYI, LYT, PLM]
  - [PEB, EBO]
  - [EOS, ABE]
zoom: 1.4  # these images show the cell amid its neighbours; set 1 for crops that are cut to fit
feature_set: marrow23
