"""The header of a JPEG XL file (ISO/IEC 18181-1), of which imagecodecs tells nothing."""
