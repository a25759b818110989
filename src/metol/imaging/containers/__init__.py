"""The structure of files, which decoders and metadata both need. Nothing here touches a pixel."""
