skerry_layer(portable)

# Writes registry/FOLDER.h, which includes the folder's headers and defines MACRO(X) to call X on each top-level
# struct in them. So a new op or format is one file, and every back end picks it up.
function(register folder macro)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/src" ${folder}/*.h)
  set(includes "")
  set(entries "")
  foreach(header IN LISTS headers)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${header}")
    file(READ "${PROJECT_SOURCE_DIR}/src/${header}" text)
    string(REGEX MATCHALL "\nstruct [A-Za-z0-9_]+" structs "${text}")
    list(TRANSFORM structs REPLACE "\nstruct (.+)" " X(\\1)")
    string(APPEND entries ${structs})
    string(APPEND includes "#include \"${header}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/layers/portable/registry/${folder}.h"
       CONTENT "#pragma once\n${includes}#define ${macro}(X)${entries}\n")
endfunction()

register(formats SKERRY_FORMATS)
register(map SKERRY_MAP_OPS)
register(index SKERRY_INDEX_OPS)
register(rows SKERRY_ROW_OPS)
register(moves SKERRY_MOVE_OPS)
register(scan SKERRY_SCAN_OPS)
