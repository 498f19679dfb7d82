# Installs oriel(1), which is made from the --help of `program` and so cannot fall behind it. It is
# written to `scratch` first.

set(page [[
.TH ORIEL 1
.SH NAME
oriel \- inference server for language models
.SH SYNOPSIS
.B oriel
.BR serve | doctor | chat | bench
.RI [ OPTIONS ]
]])
foreach(command IN ITEMS serve doctor chat bench)
  execute_process(COMMAND ${program} ${command} --help OUTPUT_VARIABLE help
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE [[\]] [[\e]] help "${help}")
  string(REPLACE - [[\-]] help "${help}")
  string(TOUPPER ${command} heading)
  string(APPEND page ".SH ${heading}\n.nf\n${help}\n.fi\n")
endforeach()
string(APPEND page ".SH SEE ALSO\nThe manual is in\n.IR /usr/share/doc/oriel/docs .\n")

file(WRITE ${scratch}/oriel.1 "${page}")
execute_process(COMMAND gzip -9nf ${scratch}/oriel.1 COMMAND_ERROR_IS_FATAL ANY)
file(INSTALL ${scratch}/oriel.1.gz DESTINATION ${CMAKE_INSTALL_PREFIX}/share/man/man1)
