run: ???     # a finished run's folder
output: ???  # the ONNX file to write
overwrite: false
