oriel_test(server
           SOURCES body_room_test.cpp chat_test.cpp refusal_test.cpp server_test.cpp sharing_test.cpp
           USES oriel_server fmt::fmt nlohmann_json::nlohmann_json)
