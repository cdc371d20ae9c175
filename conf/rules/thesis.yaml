# The four-rule example of Võ Thị Thuỷ Tú's thesis (2004). Its terms are placed on the training data.
terms:
  Narea: [small, large]
  Ncol: [dark, medium, bright]

# Which brightness goes with which grade is reconstructed: the darker the nucleus, the worse.
rules:
  - {if: {Narea: small, Ncol: dark}, then: normal}
  - {if: {Narea: large, Ncol: bright}, then: mild dysplasia}
  - {if: {Narea: large, Ncol: medium}, then: moderate dysplasia}
  - {if: {Narea: large, Ncol: dark}, then: severe dysplasia}

# What the data may call these inputs and classes.
aliases:
  Narea: [Kerne_A]
  Ncol: [Kerne_Ycol]
  normal: [normal_superficiel, normal_intermediate, normal_columnar]
  mild dysplasia: [light_dysplastic, LSIL, abnormal]
  moderate dysplasia: [moderate_dysplastic, HSIL, abnormal]
  severe dysplasia: [severe_dysplastic, carcinoma_in_situ, HSIL, abnormal]
