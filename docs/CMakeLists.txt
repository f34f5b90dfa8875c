install(DIRECTORY ./ DESTINATION ${CMAKE_INSTALL_DOCDIR} FILES_MATCHING PATTERN *.md PATTERN *.png)

if(NOT UROCE_MAN_PAGES)
  return()
endif()
find_program(PANDOC pandoc REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS man/*.md)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM LAST_ONLY page)
  string(REGEX MATCH "[0-9]$" section ${page})
  add_custom_command(OUTPUT ${page} DEPENDS ${source} VERBATIM
    COMMAND ${PANDOC} --standalone --from=markdown-smart --to=man --output=${page} ${source})
  list(APPEND pages ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page}
          DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()
add_custom_target(man ALL DEPENDS ${pages})
