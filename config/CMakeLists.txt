oriel_library(config)
