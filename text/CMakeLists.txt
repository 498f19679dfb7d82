oriel_library(text SOURCES stop_strings.cpp)
