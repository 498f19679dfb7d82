oriel_library(config)
oriel_library(network SOURCES network.cpp USES oriel_config)
oriel_library(model_config SOURCES model_config.cpp
              USES oriel_config nlohmann_json::nlohmann_json PRIVATE_USES fmt::fmt)
oriel_library(origins SOURCES origins.cpp USES oriel_config)
