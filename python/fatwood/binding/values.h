// Schemas, and the tensors among boxed values.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

namespace fatwood {

inline bool is_written(const c10::Argument &argument) {
    return argument.alias_info() && argument.alias_info()->isWrite();
}

// Batch norm's schemas do not own up to their running statistics.
inline bool may_write(const c10::FunctionSchema &schema, size_t index) {
    const c10::Argument &argument = schema.arguments()[index];
    return is_written(argument) ||
           (argument.name().starts_with("running_") && !schema.name().ends_with("backward"));
}

inline bool is_view(const c10::FunctionSchema &schema) {
    return !schema.returns().empty() && schema.returns()[0].alias_info() &&
           !is_written(schema.returns()[0]);
}

// Replaces each tensor in a value, alone or in a list. Lists are not changed in place, since the
// caller may have them too.
template <class Change> void change_tensors(c10::IValue &value, Change change) {
    if (value.isTensor()) {
        value = change(value.toTensor());
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
        c10::impl::GenericList items(value.toList().elementType());
        for (const c10::IValue &item : value.toListRef())
            items.push_back(item.isTensor() ? change(item.toTensor()) : item);
        value = items;
    }
}

template <class Visit> void each_tensor(const c10::IValue &value, Visit visit) {
    for (const c10::IValue &item : value.isList() ? value.toListRef() : c10::ArrayRef(value))
        if (item.isTensor() && item.toTensor().defined())
            visit(item.toTensor());
}

} // namespace fatwood
