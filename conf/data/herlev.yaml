# Herlev's 917 Pap-smear cells. With no root, they are downloaded once.
defaults:
  - folder
  - _self_

_target_: cytolab.data.herlev.Herlev
name: herlev
url: https://mde-lab.aegean.gr/images/stories/docs/smear2005.zip
classes: [normal_superficiel, normal_intermediate, normal_columnar, light_dysplastic, moderate_dysplastic,
          severe_dysplastic, carcinoma_in_situ]
aliases:  # the numbers are the published sheet's
  normal_superficiel: [1, normal superficial, superficial, superficiel, superficial squamous]
  normal_intermediate: [2, intermediate, intermediate squamous]
  normal_columnar: [3, columnar]
  light_dysplastic: [4, mild dysplastic, mild dysplasia, light dysplasia, mild, light]
  moderate_dysplastic: [5, moderate dysplasia, moderate]
  severe_dysplastic: [6, severe dysplasia, severe]
  carcinoma_in_situ: [7, CIS]
severity: [[normal_superficiel, normal_intermediate, normal_columnar], light_dysplastic, moderate_dysplastic,
           severe_dysplastic, carcinoma_in_situ]
normal: [normal_superficiel, normal_intermediate, normal_columnar]
foreign_share: 0.0  # so few cells are learnt too slowly through it
scale_range: 1.1    # the size of a nucleus is evidence
stain: pap
pixel_size: 0.201
