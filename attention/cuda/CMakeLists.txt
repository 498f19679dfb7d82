oriel_library(attention_cuda SOURCES no_toolkit.cpp USES oriel_attention
              PRIVATE_USES ${CMAKE_DL_LIBS})
