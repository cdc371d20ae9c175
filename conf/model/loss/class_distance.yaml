name: class_distance
power: 2.0
