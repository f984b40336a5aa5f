find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(core PRIVATE wootz fmt::fmt)
target_include_directories(core SYSTEM PRIVATE ${WOOTZ_DLPACK_INCLUDE})
target_compile_definitions(core PRIVATE WOOTZ_VERSION="${PROJECT_VERSION}")
set_target_properties(core PROPERTIES INSTALL_RPATH "$ORIGIN/lib" INSTALL_RPATH_USE_LINK_PATH ON)

# The stubs of the submodules name the module in full, so it is imported from inside a package.
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/stubs)
file(WRITE ${stubs}/wootz/__init__.py "")
add_custom_command(TARGET core POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:core> ${stubs}/wootz)
nanobind_add_stub(core_stub MODULE wootz.core RECURSIVE INCLUDE_PRIVATE OUTPUT_PATH ${stubs}/wootz OUTPUT ${stubs}/wootz/core/__init__.pyi
  PYTHON_PATH ${stubs} PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt DEPENDS core stub_patterns.txt)

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS core LIBRARY DESTINATION wootz ${in_wheel})
install(DIRECTORY ${stubs}/wootz/core DESTINATION wootz ${in_wheel})
install(TARGETS wootz LIBRARY DESTINATION wootz/lib ${in_wheel})
wootz_install_fetched(wootz/lib ${in_wheel})
