# The package that find_package(wootz) finds. The wheel's files are listed in python/.

# Where dependencies are in that package, and in a wheel. NVIDIA's libraries are opened by name,
# and so are looked for on this path too: in their wheels, then in the toolkit. auditwheel drops the
# toolkit, which a repaired wheel then finds on the system's path.
set(toolkit_libraries /usr/local/cuda/lib64)
set(nvidia_wheels cu13 cudnn nccl)
list(TRANSFORM nvidia_wheels REPLACE "(.+)" "$ORIGIN/../../nvidia/\\1/lib")
cmake_path(GET WOOTZ_OPENBLAS_LIBRARY PARENT_PATH openblas_folder)
set_target_properties(wootz PROPERTIES
  BUILD_RPATH "${openblas_folder};${toolkit_libraries}"
  INSTALL_RPATH "$ORIGIN/wootz;$ORIGIN;${nvidia_wheels};${toolkit_libraries}")
# A dependency that was found in a prefix of the user's, such as a conda environment, stays there.
set_target_properties(wootz PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
cmake_path(IS_PREFIX WOOTZ_FETCHED "${openblas_folder}" openblas_goes_along)
if(NOT openblas_goes_along AND NOT openblas_folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  set_property(TARGET wootz APPEND PROPERTY INSTALL_RPATH "${openblas_folder}")
endif()

# The libraries that were fetched go along, each under the one name that the loader asks for.
function(wootz_install_fetched folder)
  file(GLOB libraries "${WOOTZ_FETCHED}/lib/*.so.*")
  list(FILTER libraries INCLUDE REGEX "/lib((hwy|hwy_contrib|fmt|xxhash|zip|zipcrypto|z|openblas|gfortran|quadmath)\\.so\\.[0-9]+|bz2\\.so\\.1\\.0)$")
  if(WOOTZ_MANYLINUX)
    # auditwheel adds the linked ones, under names that no other package has.
    list(FILTER libraries INCLUDE REGEX "/libopenblas[^/]*$")
  endif()
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH ${library} file)
    install(FILES ${file} DESTINATION ${folder} RENAME ${name} ${ARGN})
  endforeach()
endfunction()

install(TARGETS wootz EXPORT wootz LIBRARY DESTINATION lib)
wootz_install_fetched(lib/wootz)
install(DIRECTORY include/wootz DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/wootz)
install(DIRECTORY licenses DESTINATION share/doc/wootz)
install(EXPORT wootz NAMESPACE wootz:: FILE wootz-config.cmake DESTINATION lib/cmake/wootz)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(wootz-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/wootz-config-version.cmake DESTINATION lib/cmake/wootz)
