find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(core PRIVATE wootz fmt::fmt)
target_include_directories(core SYSTEM PRIVATE ${WOOTZ_DLPACK_INCLUDE})
target_compile_definitions(core PRIVATE WOOTZ_VERSION="${PROJECT_VERSION}")
set_target_properties(core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")

nanobind_add_stub(core_stub MODULE core OUTPUT core.pyi PYTHON_PATH $<TARGET_FILE_DIR:core> DEPENDS core)

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS core LIBRARY DESTINATION wootz ${in_wheel})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/core.pyi DESTINATION wootz ${in_wheel})
install(TARGETS wootz LIBRARY DESTINATION wootz/lib ${in_wheel})
wootz_install_fetched(wootz/lib ${in_wheel})
