"""The TFLite importer: reads the flatbuffer, and lowers its operators to standard ONNX."""
