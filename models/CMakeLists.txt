oriel_library(models
  SOURCES
    adjustments.cpp checkpoint.cpp generation_config.cpp layers.cpp model.cpp model_runner.cpp
    rope.cpp safetensors.cpp
    families/decoder.cpp families/families.cpp
    families/gemma2.cpp families/gemma3.cpp families/gpt2.cpp families/llama.cpp
    families/mistral.cpp families/qwen2.cpp families/qwen3.cpp
  USES oriel_attention oriel_model_config
  PRIVATE_USES fmt::fmt)
add_subdirectory(hub)
