oriel_library(step USES oriel_config)
