oriel_test(server SOURCES server_test.cpp USES oriel_server fmt::fmt)
