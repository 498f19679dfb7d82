oriel_library(server
  SOURCES
    api_error.cpp
    body_room.cpp
    cache_report.cpp
    cache_status.cpp
    capacity.cpp
    chat/fields.cpp
    chat/oversize.cpp
    chat/logprobs.cpp
    chat/request.cpp
    chat/settings.cpp
    chat/tools.cpp
    chat/truncation.cpp
    chat/writer.cpp
    chat_completions/reply.cpp
    chat_completions/request.cpp
    client_socket.cpp
    completion_logprobs.cpp
    completions.cpp
    connection.cpp
    fields/output_format.cpp
    fields/screen.cpp
    fields/structural_tag.cpp
    fields/table.cpp
    fingerprint.cpp
    gate.cpp
    generation.cpp
    http_message.cpp
    ids.cpp
    infill.cpp
    json_fields.cpp
    json_text.cpp
    json_tape.cpp
    json_writer.cpp
    key_ring.cpp
    log.cpp
    mailbox.cpp
    masks/constraints.cpp
    masks/markup_filter.cpp
    masks/thinking_budget.cpp
    masks/token_filter.cpp
    messages/builtin_tools.cpp
    messages/reply.cpp
    messages/request.cpp
    messages/tool_catalog.cpp
    messages/tool_input.cpp
    monitoring/documents.cpp
    monitoring/embedded.cpp
    monitoring/metrics.cpp
    monitoring/process_usage.cpp
    monitoring/stats.cpp
    monitoring/traffic.cpp
    monitoring/tree_views.cpp
    monitoring/worker_info.cpp
    openai_fields.cpp
    operations.cpp
    origins.cpp
    peers.cpp
    prompt_logprobs.cpp
    quota.cpp
    request_checks.cpp
    responses/builtin_tools.cpp
    responses/input.cpp
    responses/replay.cpp
    responses/reply.cpp
    responses/request.cpp
    responses/store.cpp
    responses/tool_items.cpp
    responses/tools.cpp
    routes.cpp
    server.cpp
    token_text.cpp
    tokenization.cpp
    workers.cpp
  USES oriel_chat oriel_network oriel_scheduler oriel_text
  PRIVATE_USES
    Boost::headers Threads::Threads fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto
    PkgConfig::prometheus PkgConfig::utf8proc spdlog::spdlog)

oriel_embed(monitoring/embedded.cpp page
  page/api.js page/draw.js page/icon.svg page/index.html page/main.js page/plot.js page/prompt.js
  page/style.css page/tree.js)
# In the order that monitoring/documents.cpp joins them in.
oriel_embed(monitoring/embedded.cpp openapi
  openapi/paths.json openapi/components.json openapi/requests.json openapi/replies.json
  openapi/operations.json)
set_source_files_properties(fingerprint.cpp monitoring/embedded.cpp
  PROPERTIES COMPILE_DEFINITIONS ORIEL_VERSION="${PROJECT_VERSION}")
