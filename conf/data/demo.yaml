# Generated cells in the classes of tct.
defaults:
  - tct
  - _self_

_target_: cytolab.data.demo.Demo
name: demo
cells: 480
